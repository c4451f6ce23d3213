"""Tables and formats in, arrays out; and back again."""
