foreach name : ['views', 'differences', 'space', 'schedule', 'damage', 'repairs']
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: workload)
  test('history-' + name, program, suite: 'unit', timeout: 300)
endforeach
