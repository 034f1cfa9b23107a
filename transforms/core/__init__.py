"""What every layer shares: errors, ragged arrays, compiled-code helpers and storage."""
