"""Result tables: their columns, storage and comparison."""
