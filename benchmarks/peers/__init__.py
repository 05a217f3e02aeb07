"""The other systems that Halograph is measured beside: DGL, DistDGL and PyG."""
