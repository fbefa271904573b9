rule models:
    """Trains and tests every row of `tables`."""
    localrule: True
    input:
        driver.models,


rule scores:
    """Scores the generated clips, for the review page and the report."""
    localrule: True
    input:
        driver.scores,


rule cache:
    """Runs the frozen trunk over some clips."""
    input:
        driver.needs("cache"),
    output:
        touch(driver.receipt("cache")),
    threads: driver.threads("cache")
    resources:
        gpu=1,
    shell:
        "{driver.command} {output:q}.json"


rule train:
    """Runs one stage."""
    input:
        driver.needs("train"),
    output:
        touch(driver.receipt("train")),
    threads: driver.threads("train")
    resources:
        gpu=1,
    shell:
        "{driver.command} {output:q}.json"


rule evaluate:
    """Tests all the models that share a trunk."""
    input:
        driver.needs("evaluate"),
    output:
        touch(driver.receipt("evaluate")),
    threads: driver.threads("evaluate")
    resources:
        gpu=1,
    shell:
        "{driver.command} {output:q}.json"


rule score:
    """Measures generated clips."""
    input:
        driver.needs("score"),
    output:
        touch(driver.receipt("score")),
    threads: driver.threads("score")
    resources:
        gpu=1,
    shell:
        "{driver.command} {output:q}.json"
