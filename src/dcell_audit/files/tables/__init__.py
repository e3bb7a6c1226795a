"""Tables as people save them. Every table that the audit reads comes through here."""
