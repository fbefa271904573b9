"""The targets are listed in README.md, and the settings are in params.yaml."""

from gen2balance.pipeline.driver import Driver

driver = Driver(workflow)


wildcard_constraints:
    run="[0-9a-f]+",
    job="[^/]+",
    table="(?!leaks\\.)[A-Za-z0-9_-]+",
    row="[A-Za-z0-9_-]+",


rule all:
    localrule: True
    input:
        driver.tables,


include: "workflow/rules/clips.smk"
include: "workflow/rules/models.smk"
include: "workflow/rules/results.smk"


onstart:
    driver.start()


onsuccess:
    driver.finish()


onerror:
    driver.finish(failed=True)
