"""Methods that change the halo exchange of whole-graph training, as bns and users' own do."""
