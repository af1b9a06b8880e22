"""Reports: single HTML files that open offline. Each analysis builds sections, and `page` joins them."""
