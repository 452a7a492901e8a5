# Completion for MetaFS's programs. Options come from --help, so they cannot go out of date.
# shellcheck shell=bash

_metafs_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

_metafs() {
	# shellcheck disable=SC2034 # _init_completion sets them all
	local cur prev words cword split
	_init_completion -s || return

	case $prev in
	-h | -V | --help | --version | --label | --speed | --*-size) return ;;
	-o)
		local before=${cur%"${cur##*,}"}
		mapfile -t COMPREPLY < <(compgen -P "$before" -W 'ro salvage allow_other noacl noxattr
			dirsync cookies= commit= cache= buffers= strategy= shadow_delay= data= journal=' -- "${cur##*,}")
		compopt -o nospace 2>/dev/null
		return
		;;
	esac

	if [[ $cur == -* ]]; then
		_metafs_offer "$("$1" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+' | sort -u)"
	elif [[ $cword == 1 && ${1##*/} == metafsctl ]]; then
		_metafs_offer 'list status scrub grow extents extract'
	elif [[ $cword == 1 && ${1##*/} == metafs_media ]]; then
		_metafs_offer 'tracks samples play copy'
	else
		_filedir
	fi
}

complete -F _metafs create_metafs fuse_metafs check_metafs metafsctl metafs_media
