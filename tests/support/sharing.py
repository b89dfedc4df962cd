"""One campaign for a whole module of tests: its arms and tasks are the scenarios."""

from contextlib import closing

import pytest

from support.campaigns import Project


def shared_campaign(sandbox="plain"):
    """Turns a function from a project to a campaign into a module's fixture. Mark the module with `xdist_group`."""

    def decorate(build):
        @pytest.fixture(scope="module", name=build.__name__)
        def fixture(tmp_path_factory):
            with closing(Project(tmp_path_factory.mktemp(build.__name__), sandbox)) as project:
                yield build(project)

        return fixture

    return decorate
