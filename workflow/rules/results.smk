rule row:
    """One row of a table."""
    localrule: True
    input:
        driver.row,
    output:
        "results/{table}/{row}/metrics.json",
    shell:
        "{driver.command} {driver.folder}/row/{wildcards.table}.{wildcards.row}.json"


rule table:
    """A table, also as Markdown and LaTeX."""
    localrule: True
    input:
        driver.table,
    output:
        "results/{table}.csv",
    shell:
        "{driver.command} {driver.folder}/table/{wildcards.table}.json"


rule leaks:
    """Each test clip's closest generated clip."""
    localrule: True
    input:
        driver.leaks,
    output:
        "results/leaks.csv",
    shell:
        "{driver.command} {driver.folder}/leaks/leaks.json"


rule page:
    """Whatever has been built, to look at."""
    localrule: True
    input:
        driver.report,
    output:
        "results/report.html",
    shell:
        "{driver.command} {driver.folder}/report/report.json"
