"""Reads a model's tensors, ties, saved names and config defaults from transformers."""
