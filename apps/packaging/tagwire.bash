# shellcheck shell=bash
# Completes tagwire and tagwired from their own --help.
_tagwire() {
  local current previous commands=() word help choices
  # Links hold colons, at which bash splits words.
  local line=${COMP_LINE:0:COMP_POINT} words
  read -ra words <<<"$line"
  [[ $line == *' ' ]] && words+=('')
  current=${words[-1]} previous=${words[-2]}

  help=$("$1" --help 2>/dev/null)
  for word in "${words[@]:1:${#words[@]}-2}"; do
    [[ $word =~ ^[a-z]+$ && $help == *$'\nSubcommands:'*$'\n  '"$word "* ]] || break
    commands+=("$word")
    help=$("$1" "${commands[@]}" --help 2>/dev/null)
  done

  if [[ $previous == --link ]]; then
    choices='udp daemon'
    for word in /sys/class/net/*; do choices+=" af_xdp:${word##*/} af_packet:${word##*/}"; done
    for word in /sys/bus/pci/drivers/vfio-pci/*:*; do [[ -e $word ]] && choices+=" pci:${word##*/}"; done
  elif [[ $previous == --* && $help =~ $'\n  '"$previous"\ [A-Z]+:\{([a-z,]+)\} ]]; then
    choices=${BASH_REMATCH[1]//,/ }
  elif [[ $current == -* ]]; then
    choices=$(grep -oE '^  (-[a-z],)?--[a-z-]+' <<<"$help" | grep -oE -- '--[a-z-]+')
  elif [[ $previous == perf ]]; then
    choices=$(sed -n 's/.*One of //p' <<<"$help" | tr -d ,)
  else
    choices=$(sed -n '/^Subcommands:/,$s/^  \([a-z]*\) .*/\1/p' <<<"$help")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
  if [[ $current == *:* && $COMP_WORDBREAKS == *:* ]]; then
    COMPREPLY=("${COMPREPLY[@]#"${current%"${current##*:}"}"}")
  fi
}
complete -o default -F _tagwire tagwire tagwired
