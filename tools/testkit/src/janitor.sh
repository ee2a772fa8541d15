# Usage: sh -c "$script" rsc-janitor GROUP DIRECTORY
# Standard input is a pipe that only the owner holds, so it ends when the owner does, however that happens.
read -r _
kill -s KILL -- "-$1"
# A dying process may still finish creating a file.
rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }
