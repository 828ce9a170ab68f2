"""What the terminal shows. Users' text is always printed as text, never as markup."""
