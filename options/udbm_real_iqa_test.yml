# Table 4 with the paper's learnt metrics, which need the `iqa` extra.
base: udbm_real_test.yml
name: udbm_real_iqa_test

val:
  metrics:
    maniqa: {type: udbm_pyiqa, name: maniqa}
    liqe: {type: udbm_pyiqa, name: liqe}
    musiq: {type: udbm_pyiqa, name: musiq}
