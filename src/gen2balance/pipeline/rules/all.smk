"""One rule for each step and for each kind of job. The workspace's Snakefile makes `driver`, and includes this."""

for step in driver.steps:

    rule:
        name:
            step
        localrule: True
        input:
            driver.step(step),


for kind in driver.store_kinds:
    if driver.snakemake.has_rule(kind.kind) or kind.kind == "round":
        continue  # The workspace has its own, or it is the checkpoint below.

    rule:
        name:
            kind.kind
        localrule: not kind.gpu
        input:
            driver.needs(kind.kind),
        output:
            touch(driver.receipt(kind.kind)),
        log:
            driver.log(kind.kind),
        wildcard_constraints:
            run="[^/]+",
            job="[^/]+",
        threads: driver.threads(kind.kind)
        resources:
            **({"gpu": 1} if kind.gpu else {}),
            **kind.resources,
        shell:
            "{driver.command} {output:q}.json 2>&1 | tee {log:q}"


checkpoint round:
    localrule: True
    input:
        driver.needs("round"),
    output:
        touch(driver.receipt("round")),
    log:
        driver.log("round"),
    wildcard_constraints:
        run="[^/]+",
        job="[^/]+",
    shell:
        "{driver.command} {output:q}.json 2>&1 | tee {log:q}"


driver.round_checkpoint = checkpoints.round


for kind in driver.result_kinds:

    rule:
        name:
            kind.kind
        localrule: True
        input:
            driver.result_needs(kind),
        output:
            kind.output,
        log:
            driver.result_log(kind),
        params:
            order=driver.result_order(kind),
        wildcard_constraints:
            table="(?!leaks\\.|advice\\.)[A-Za-z0-9_-]+",
            row="[A-Za-z0-9_-]+",
        shell:
            "{driver.command} {params.order:q} 2>&1 | tee {log:q}"


if not driver.snakemake.has_rule("doctor"):

    rule doctor:
        """The job that `gen2balance doctor --profile` submits."""
        input:
            ".snakemake/doctor/{job}.{device}.request",
        output:
            ".snakemake/doctor/{job}.{device}.json",
        threads: 4
        resources:
            gpu=lambda wildcards: int(wildcards.device == "gpu"),
        shell:
            "{driver.program} examine {input:q}"


driver.describe_rules()


onstart:
    driver.start()


onsuccess:
    driver.finish()


onerror:
    driver.finish(failed=True)
