"""Everything that crosses between workers. The only user of `torch.distributed`."""
