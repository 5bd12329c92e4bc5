"""Seeded lives of Paimon tables, written and read by Paimon's released Java library."""
