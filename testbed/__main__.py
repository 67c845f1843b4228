from testbed.cli import app

app(prog_name="testbed")
