from dashboards.report.cli import main

raise SystemExit(main())
