"""Turn HumanEvalPack's Python problems into Harbor tasks: each has a buggy function to fix.

Usage: python3 make_tasks.py humanevalpack-python.jsonl [TASKS_FOLDER]

The data is by the BigCode project (bigcode-project/octopack, MIT) and is not shipped here.
"""

import argparse
import json
from pathlib import Path

INSTRUCTION = """\
The function `{entry_point}` in /app/solution.py has a bug. Fix it, and keep its name and signature.

It should do this:

{docstring}
"""

SETTINGS = """\
[metadata]
category = {bug_type}
language = "python"

[agent]
timeout_sec = 300

[verifier]
timeout_sec = 20

[environment]
workdir = "/app"
allow_internet = false
memory_mb = 1024
"""

# The checks print a last line, so that a solution which exits early with status 0 does not pass.
VERIFIER = """\
#!/bin/bash
cat /app/solution.py /tests/checks.py > /tmp/program.py
python3 /tmp/program.py | tee /tmp/output.txt
if [ "$(tail -n 1 /tmp/output.txt)" = "All checks passed." ]; then reward=1; else reward=0; fi
echo "$reward" > /logs/verifier/reward.txt
"""


def task_files(problem: dict[str, str]) -> dict[str, str]:
    return {
        "task.toml": SETTINGS.format(bug_type=json.dumps(problem["bug_type"])),
        "instruction.md": INSTRUCTION.format_map(problem),
        "environment/solution.py": problem["prompt"] + problem["buggy_solution"],
        "solution/solution.py": problem["prompt"] + problem["canonical_solution"],
        "solution/solve.sh": "#!/bin/bash\ncp /solution/solution.py /app/solution.py\n",
        "tests/checks.py": f'\n{problem["test"]}\nprint("\\nAll checks passed.")\n',
        "tests/test.sh": VERIFIER,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", type=Path)
    parser.add_argument("tasks", type=Path, nargs="?", default=Path(__file__).with_name("tasks"))
    arguments = parser.parse_args()
    try:
        with arguments.problems.open(encoding="utf-8-sig") as lines:
            problems = [json.loads(line) for line in lines if line.strip()]
        tasks = {f"python-{int(each['task_id'].split('/')[-1]):03}": task_files(each) for each in problems}
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.exit(1, f"{arguments.problems} cannot be read as HumanEvalPack's JSON lines: {error!r}\n")
    for task, files in tasks.items():
        for name, content in files.items():
            path = arguments.tasks / task / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")
    print(f"Wrote {len(tasks)} tasks to {arguments.tasks}")


if __name__ == "__main__":
    main()
