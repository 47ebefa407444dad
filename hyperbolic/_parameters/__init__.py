"""What the layers and the optimisers know of parameters: their manifolds, shards and updates."""
