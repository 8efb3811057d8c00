"""`poolbench report`: a comparison as Markdown, HTML or JUnit XML, and on a pull request."""
