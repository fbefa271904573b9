# Snakemake owns the graph, and these stages only say what to version. The cached outputs are hard links into the
# store, so DVC may delete them freely.
stages:
  survey:
    desc: Takes pulled files into the store, and fingerprints the real videos, the settings and the code.
    cmd: gen2balance survey
    always_changed: true
    outs:
      - data/inputs/clips.json: {cache: false, persist: true}
      - data/inputs/models.json: {cache: false, persist: true}
      - data/manifest.json: {cache: false, persist: true}
  clips:
    cmd:
      - snakemake --profile workflow/profiles/${executor} clips
      - gen2balance publish --whole
    deps: [data/inputs/clips.json]
    outs:
      - data/prompts
      - data/synthetic
      - data/ledger.json: {cache: false, persist: true}
      - data/CARD.md: {cache: false, persist: true}
  models:
    cmd:
      - snakemake --profile workflow/profiles/${executor} models
      - gen2balance publish
    deps: [data/inputs/models.json, data/ledger.json]
    outs: [results/checkpoints]
  table:
    foreach: ${tables}
    do:
      cmd: snakemake --profile workflow/profiles/local results/${item}.csv
      deps: [data/inputs/models.json, results/checkpoints]
      outs:
        - results/${item}.csv: {cache: false}
        - results/${item}.md: {cache: false}
        - results/${item}.tex: {cache: false}
        - results/${item}: {cache: false}
        - results/per_class/${item}: {cache: false}
        - results/curves/${item}: {cache: false}
        - results/predictions/${item}: {cache: false}
      metrics:
        - results/${item}.json: {cache: false}
      plots:
        - results/per_class/${item}.csv:
            {cache: false, template: workflow/plots/rows.json, x: rank, y: accuracy, x_label: "class, largest first"}
        - results/curves/${item}.csv: {cache: false, template: workflow/plots/rows.json, x: epoch, y: loss}
