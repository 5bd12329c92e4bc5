"""Lives of Hudi tables, written and read by Hudi's Java client."""
