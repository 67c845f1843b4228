"""Arguments in, text out. Each command imports what it needs, so that `--help` is instant."""

import typer

from testbed.cli import experiments, lab, machine, results, run, studies

app = typer.Typer(
    help="An emulated cluster for MapReduce, volunteer computing and data-centre power.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command()(run.run)
app.command()(experiments.check)
app.command()(experiments.init)
app.command("list")(experiments.list_bundled)
app.command()(studies.sweep)
app.command()(results.report)
app.command()(studies.reproduce)
app.command()(results.power)
app.command()(lab.up)
app.command()(lab.ps)
app.command("exec")(lab.execute)
app.command()(lab.inject)
app.command()(lab.down)
app.command()(machine.monitor)
app.command()(machine.doctor)
app.command()(machine.clean)
