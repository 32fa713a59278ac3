"""Language models: each vendor's wire format, read once for all who need it, and the gate's own calls."""
