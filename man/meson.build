scdoc = find_program('scdoc')

pages = []

foreach page : pages
  custom_target(
    input: page + '.scd',
    output: page,
    command: [scdoc],
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
