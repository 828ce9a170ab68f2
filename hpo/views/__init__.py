"""What shows a study: the terminal, the result files, the report and the dashboard.

Each takes all that it shows from one `hpo.study.view.StudyView`.
"""
