"""The targets are listed in README.md, and the settings are in params.yaml."""

from gen2balance.pipeline.driver import Driver

driver = Driver(workflow)


rule all:
    localrule: True
    input:
        driver.tables,


include: driver.rules
