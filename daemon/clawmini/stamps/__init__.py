"""Makes and recognises stamps. Everything here is pure: it reads no clock, file or locale."""
