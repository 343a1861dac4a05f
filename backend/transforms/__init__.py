"""Steps that map vectors to vectors."""
