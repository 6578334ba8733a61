# shellcheck shell=bash
# Completes from the program's own --help, so it knows what the installed version knows.

_strewfs() {
  local current=${COMP_WORDS[COMP_CWORD]} verb=() word commands
  _strewfs_commands() {
    "${COMP_WORDS[0]}" "$@" --help 2>/dev/null |
      sed -n '/^Subcommands:/,$ s/^  \([a-z][a-z-]*\).*/\1/p'
  }

  commands=$(_strewfs_commands)
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    grep -qxF -- "$word" <<<"$commands" || break
    verb+=("$word")
    commands=$(_strewfs_commands "${verb[@]}")
  done

  if [[ $current == -* ]]; then
    commands=$("${COMP_WORDS[0]}" "${verb[@]}" --help 2>/dev/null |
      sed -n 's/^  \(-[a-z],\)\{0,1\}\(--[a-z-]*\).*/\2/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$current")
}

complete -o default -F _strewfs strewfs
