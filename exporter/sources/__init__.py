"""All input. A source reads and returns a record, or raises ReadError. It judges nothing."""
