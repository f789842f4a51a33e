"""One typed call for each job on a board. Nothing here prints or exits."""
