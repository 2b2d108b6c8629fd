"""`make gpu-check`: what can be shown of the GPU stage, with a GPU or without one."""
