"""Has a real library write tables, mirrors them, and lets that library judge the mirrors."""
