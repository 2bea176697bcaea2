"""Carries out the calls of declared operators, eagerly and in graphs, on CPU and Ascend, whole and sharded."""
