"""What people read about finished runs: HTML reports, charts, tables and significance tests."""
