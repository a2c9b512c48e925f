"""What the hub serves, one module per subject. The server imports each of them."""
