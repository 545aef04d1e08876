# Tables 5 and 11 with the paper's learnt metrics, which need the `iqa` extra.
base: udbm_cdd11_test.yml
name: udbm_cdd11_iqa_test

val:
  metrics:
    liqe: {type: udbm_pyiqa, name: liqe}
    hyperiqa: {type: udbm_pyiqa, name: hyperiqa}
