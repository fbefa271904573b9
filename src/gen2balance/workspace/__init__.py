"""The folder that a user works in: its settings, its links to the store, its ledger and its upgrades."""
