"""Who may do what: tokens, TLS, the key to secrets, and the audit trail."""
