rule profiles:
    """Action profiles alone, to correct in data/profiles before anything is generated."""
    localrule: True
    input:
        driver.profiles,


rule prompts:
    """The prompts that `tables` need."""
    localrule: True
    input:
        driver.prompts,


rule clips:
    """The clips that `tables` need."""
    localrule: True
    input:
        driver.clips,


rule fetch:
    """Downloads a model here, since compute nodes may have no internet."""
    localrule: True
    output:
        touch(driver.receipt("fetch")),
    shell:
        "{driver.command} {output:q}.json"


rule write_prompts:
    """Asks the writer, for every class of one prompt set."""
    localrule: True
    output:
        touch(driver.receipt("write_prompts")),
    resources:
        writer=1,
    shell:
        "{driver.command} {output:q}.json"


rule generate:
    """Makes some clips of one class."""
    input:
        driver.needs("generate"),
    output:
        touch(driver.receipt("generate")),
    threads: driver.threads("generate")
    resources:
        gpu=1,
    shell:
        "{driver.command} {output:q}.json"
