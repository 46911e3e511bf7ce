"""A user's images: from a folder, a CSV file or an `.npz`."""
