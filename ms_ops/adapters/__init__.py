"""Puts code written for other libraries on ms_ops. Import the adapter you need; none is loaded by default."""
