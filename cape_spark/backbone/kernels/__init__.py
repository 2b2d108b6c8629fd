"""Compiled code behind the layers."""
