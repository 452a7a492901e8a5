test(
  'check',
  executable('test_check', 'test_check.c', 'damage.c', 'sample.c', dependencies: support),
  suite: 'check',
  timeout: 300,
)
