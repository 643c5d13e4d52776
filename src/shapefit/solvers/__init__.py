"""Clean float arrays in, arrays out. Every compiled loop lives here."""
