"""How results are shown: text, dashboard, JUnit and HTML."""
