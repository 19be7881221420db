"""python -m lingtext"""

from lingtext.main import main

main()
