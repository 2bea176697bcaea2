"""Every operator and building block, crossed with what a training script may turn on."""
