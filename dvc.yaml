# Each stage runs once for each study under `run` in params.yaml.
# `dvc push` shares the arrays and the results, which hold the models and the trials. The report is
# for git. The raw files and the trial store are outputs of no stage, so DVC never deletes them.
stages:
  # Always runs. It notes the code, and any images of your own, that the other stages depend on.
  digest:
    foreach: ${run}
    do:
      cmd: symnets digest ${item}
      always_changed: true
      outs:
        - data/digests/${item}:
            cache: false

  download:
    foreach: ${run}
    do:
      cmd: symnets download ${item}
      params:
        - studies.${item}.dataset
      deps:
        - data/digests/${item}/download
      outs:
        - data/sources/${item}.json:
            cache: false

  prepare:
    foreach: ${run}
    do:
      cmd: symnets prepare ${item}
      params:
        - studies.${item}.dataset
      deps:
        - data/digests/${item}/prepare
        - data/sources/${item}.json
      outs:
        - data/prepared/${item}.safetensors:
            persist: true  # for a colleague who has pulled them, and lacks the images

  search:
    foreach: ${run}
    do:
      cmd: symnets search ${item}
      params:
        - studies.${item}
      deps:
        - data/digests/${item}/search
        - data/prepared/${item}.safetensors
      outs:
        - results/${item}:
            persist: true  # so that a search finds the trials that were pulled

  inspect:
    foreach: ${run}
    do:
      cmd: symnets inspect ${item}
      deps:
        - data/digests/${item}/inspect
        - data/prepared/${item}.safetensors
        - results/${item}
      outs:
        - results/${item}.inspection.json

  report:
    foreach: ${run}
    do:
      cmd: symnets report ${item}
      deps:
        - data/digests/${item}/report
        - results/${item}
        - results/${item}.inspection.json
      outs:
        - reports/${item}/.index.html.symnets:
            cache: false
        - reports/${item}/audit.csv:
            cache: false
        - reports/${item}/classes.csv:
            cache: false
        - reports/${item}/figures:
            cache: false
        - reports/${item}/forecast.csv:
            cache: false
        - reports/${item}/index.html:
            cache: false
        - reports/${item}/items.csv:
            cache: false
        - reports/${item}/metrics.json:
            cache: false
        - reports/${item}/ratios.csv:
            cache: false
        - reports/${item}/results.csv:
            cache: false
        - reports/${item}/symmetry.csv:
            cache: false
        - reports/${item}/tables:
            cache: false
        - reports/${item}/winners.csv:
            cache: false
      metrics:
        - reports/${item}/dvc_metrics.json:
            cache: false
      plots:
        - reports/${item}/curves.csv:
            cache: false
            x: n_train
            y: error
            template: reports/${item}/figures/dvc_plot.json
