"""One study per question a user asks, and what runs them."""
